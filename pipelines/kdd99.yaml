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
        # Chosen by leaving attack names out of the training file.
        sieve: { novel_as: likeliest_attack, false_alarms: 0.003, novelty_share: 0.7, prototypes: 900 }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
