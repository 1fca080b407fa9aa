description: KDD99 in five families, trained on the 10% file and tested on `corrected`.
params:
  data: null # the folder of kddcup.data_10_percent and corrected
  model: sieve
  seed: 0
  rows: 20000 # of each class, after balancing
stages:
  raw:
    ingest: { from: "${data}", only: ["kddcup.data_10_percent*", "corrected*"] }
  flows:
    sql: { file: kdd/kdd99.sql }
  balanced:
    sql: { file: kdd/balance.sql }
  selected:
    sql: { file: kdd/select.sql }
  detector:
    train:
      on: flows
      targets: balanced
      select: selected
      model: ${model}
      seed: ${seed}
      settings:
        sieve: { novel_as: likeliest_attack }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
