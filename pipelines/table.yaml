description: a labelled table, split 70/10/20 with the copies of a row on one side.
params:
  data: null
  label: null # the label's column, unless it is `label`, `class` or a known layout's
  benign: null # the harmless label, unless it is benign, normal, 0 or false
  model: sieve
  seed: 0
stages:
  raw:
    ingest: { from: "${data}", label: "${label}", benign: "${benign}" }
  flows:
    sql: SELECT * FROM stratified_split(raw, test => 0.2, validation => 0.1, seed => ${seed}, copies_together => true)
  detector:
    train: { on: flows, model: "${model}", seed: "${seed}" }
  scored:
    score: { on: flows, model: detector }
  metrics:
    evaluate: { on: scored }
  alerts:
    alerts: { on: scored }
