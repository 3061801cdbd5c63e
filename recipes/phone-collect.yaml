# Episodes to label for a PRM: the warm start plays every training template, and 8 samples are kept per screen.
model: {name: tiny-phone, micro_batch: 32, threads: 1}
device: {name: phone, count: 32}
tasks: {train: [train]}
collection: {episodes: 200}
algorithm: {name: collect, candidates: 8}
budget: {iterations: 3}
eval: {episodes: 0}
