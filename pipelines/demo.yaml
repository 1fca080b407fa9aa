description: a week of simulated IoT traffic. Its figures say nothing about real networks.
params:
  data: null # files from `flowsieve simulate`, in place of new flows
  model: xgboost
  seed: 0
stages:
  raw:
    simulate: { from: "${data}", seed: "${seed}" }
  flows:
    sql: SELECT * FROM time_split(raw, test => 0.2, validation => 0.1)
  detector:
    train:
      on: flows
      model: ${model}
      seed: ${seed}
      settings:
        gated_cnn: { epochs: 3 }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
