# A Gaussian process over λ, r and the baseline on held-out images, then confirmation on fresh seeds.
protocol: cifar100-10
seeds: [0, 1]
controls: [ce]
search:
  kind: gp
  candidates: 60
  objective: nme_a_mean_gain
  space:
    method: [icarl, foster, memo, der, tagfex]
    tal.lambda: {low: 0.9, high: 0.9999}
    tal.r: {low: 0.2, high: 5}
