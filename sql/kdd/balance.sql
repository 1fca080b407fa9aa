-- Copies go first, or a row's nearest neighbours would be itself.
WITH training AS (SELECT * FROM deduplicate((SELECT * FROM flows WHERE split = 'train')))
SELECT * FROM smote(undersample(training, rows => ${rows}, seed => ${seed}), rows => ${rows}, k => 5, seed => ${seed})
WHERE ${model} <> 'sieve'
UNION ALL
-- `sieve` weighs the classes itself, and then names the family of an unseen attack more often.
SELECT *, false, NULL FROM training WHERE ${model} = 'sieve'
