# The demo: SSMA on the built-in phone, from the tiny warm start, on a CPU.
model: {name: tiny-phone, micro_batch: 32, threads: 1}
device: {name: phone, count: 32}
tasks:
  train:  # training templates in which the warm start has to choose between buttons
    - shop.add_to_cart
    - shop.remove_from_cart
    - shop.rate_product
    - shop.buy
    - planner.colour_note
    - planner.list_and_shop
    - chat.send_message
    - chat.block_contact
    - travel.book_flight
    - travel.cancel_trip
    - travel.choose_seat
collection: {episodes: 22}
algorithm:
  name: ssma
  candidates: 8
  prm_weight: 0.2
  scale_advantages: true
  replay: 22
prm: {name: learned}
actor: {lr: 6e-4, kl: 0.3}  # a weaker pull lets long tasks drift where the critic and PRM are wrong
critic: {lr: 1e-3, warmup: 2}
budget: {iterations: 20}
eval: {episodes: 200, every: 4}
