# The λ × r grid on handwritten digits: 30 trials, no download.
protocol: digits
method: icarl
seeds: [0, 1, 2]
controls: [ce]
search:
  kind: grid
  space:
    tal.lambda: [0.99, 0.995, 0.999]
    tal.r: [0.5, 1, 2]
