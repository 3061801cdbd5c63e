# The demo: default SSMA on the built-in phone, on a CPU. It is a cold start: the critic and the PRM learn during the run.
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
collection: {episodes: 11}
prm: {name: online}
actor: {tuning: full, lr: 6e-5, epochs: 10, batch: 16}  # so small a model needs many updates to tell tasks apart
budget: {iterations: 15}
eval: {episodes: 110, every: 5}
