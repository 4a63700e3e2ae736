# The demo: real digits that need no download, with 30% of the training labels spoiled.
task: classify
data:
  name: digits
corrupt:
  kind: symmetric
  rate: 0.3
compare: [plain, cleanlab]
