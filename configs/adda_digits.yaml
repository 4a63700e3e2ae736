# Noisy source labels, and a target whose columns were rescaled and offset. Needs no download.
task: adda
source:
  name: digits
shift: 1.5
corrupt:
  rate: 0.3
