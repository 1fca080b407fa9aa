-- Copies go first, or a row's nearest neighbours would be itself.
SELECT * FROM smote(
  undersample(deduplicate((SELECT * FROM flows WHERE split = 'train')), rows => ${rows}, seed => ${seed}),
  rows => ${rows}, k => 5, seed => ${seed})
