description: Bot-IoT, by category.
params:
  data: null # the files of Bot-IoT or of NF-BoT-IoT
  model: sieve
  seed: 0
  # auto is time if every row has one, and else stratified; see benchmark_split.
  split: { default: auto, choices: [auto, time, stratified, chronological, distinct] }
  shared_with: null # raw, to use only the columns that every file has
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
        sieve: { novel_as: likeliest_attack }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
