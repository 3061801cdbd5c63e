# CGL on the phone's seven apps, one after another.
model: {name: tiny-phone, micro_batch: 64, threads: 1}
device: {name: phone}
data: {episodes: 200}
algorithm: {name: cgl, steps: 64}
actor: {tuning: full, lr: 2e-4, batch: 32, kl: 0.01}
budget: {iterations: 10}
eval: {episodes: 30}
storage: {checkpoint_every: 10, keep_checkpoints: 1}
stages:
  shop: {tasks.train: shop.*}
  planner: {tasks.train: planner.*}
  chat: {tasks.train: chat.*}
  travel: {tasks.train: travel.*}
  settings: {tasks.train: settings.*}
  school: {tasks.train: school.*}
  music: {tasks.train: music.*}
