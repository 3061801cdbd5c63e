# SSMA on the built-in phone, on a CPU, with the PRM that was pretrained for the tiny warm start.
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
algorithm: {name: ssma, rounds: 8}  # a good PRM has much to teach about stored screens
prm: {name: learned}
actor: {tuning: full, lr: 1e-4, epochs: 4, batch: 64, kl: 0.15, kl_form: k2}
budget: {iterations: 10}
eval: {episodes: 200, every: 2}
