# The five baselines with and without TAL, on the paper's five protocols.
# Give data.root as the folder that holds all three data sets, or pin one: protocol=cifar100-10.
tal: {lambda: 0.995, r: 1}
seeds: [0, 1, 2]
controls: [ce]
search:
  kind: grid
  space:
    protocol: [cifar100-10, cifar100-20, imagenet100-10, imagenet100-20, food101-10]
    method: [icarl, foster, memo, der, tagfex]
