description: a week of simulated IoT traffic, from captures and an incident list. Its figures say nothing about real networks.
params:
  data: null # what `flowsieve simulate` wrote, in place of new traffic
  model: sieve
  seed: 0
  flows: 100000
stages:
  raw:
    simulate: { yields: captures, from: "${data}", flows: "${flows}", seed: "${seed}" }
  incidents:
    simulate: { yields: incidents, from: "${data}", flows: "${flows}", seed: "${seed}" }
  labelled:
    label: { on: raw, incidents: incidents, unmatched: benign }
  flows:
    sql: SELECT * FROM time_split(labelled, test => 0.2, validation => 0.1)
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
  alerts:
    alerts: { on: scored }
