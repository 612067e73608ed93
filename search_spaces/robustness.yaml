# A wide sweep of λ and r, under both update rules.
protocol: cifar100-10
method: icarl
seeds: [0, 1, 2]
controls: [ce, balanced]
search:
  kind: grid
  space:
    tal.update: [paper, released]
    tal.lambda: [0.9, 0.99, 0.995, 0.999, 0.9999]
    tal.r: [0.2, 0.5, 1, 2, 5]
