# The paper's λ × r table, on CIFAR-100 in ten tasks.
# The paper does not name the table's baseline or update rule: iCaRL and `paper` are our reading.
# The method is left to the protocol: iCaRL, or replay on frozen features.
protocol: cifar100-10
tal: {update: paper}
seeds: [0, 1, 2]
controls: [ce, balanced]
search:
  kind: grid
  space:
    tal.lambda: [0.99, 0.995, 0.999]
    tal.r: [0.5, 1, 2]
