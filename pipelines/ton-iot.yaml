description: ToN-IoT's network flows, in ten classes.
params:
  data: null # train_test_network.csv, or the folder of Network_dataset_N.csv
  model: sieve
  seed: 0
  # auto is time if every row has one, and else stratified; see benchmark_split.
  split: { default: auto, choices: [auto, time, stratified, chronological, distinct] }
  shared_with: null # zeek, for a model that scores Zeek's conn logs
stages:
  raw:
    ingest: { from: "${data}" }
  flows:
    sql: SELECT * FROM benchmark_split(raw, method => ${split}, seed => ${seed})
  detector:
    train:
      on: flows
      model: ${model}
      seed: ${seed}
      shared_with: ${shared_with}
      settings:
        # Chosen on validation rows.
        sieve:
          novel_as: likeliest_attack
          false_alarms: 0.003
          novelty_share: 0.1
          class_weights: 0.25
          bins: 8192
          depth: 6
          learning_rate: 0.15
          rounds: 300
          patience: 20
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
