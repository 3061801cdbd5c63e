# A control: the labels that would train the PRM are imitated instead. With seed 0 they are the PRM's own.
extends: phone.yaml
tasks:
  train: [train]
  eval: [shop.add_to_cart, shop.remove_from_cart, shop.rate_product, shop.buy, planner.colour_note,
         planner.list_and_shop, chat.send_message, chat.block_contact, travel.book_flight, travel.cancel_trip,
         travel.choose_seat]
collection: {episodes: 400}
algorithm: {name: filtered, candidates: 4, labels: 5000, held_out: 0.2}
actor: {lr: 1e-4, epochs: 1, batch: 32, lr_warmup: 10}
budget: {iterations: 1}
