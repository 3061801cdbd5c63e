# The demo's SSMA, on one app after another. Each is learnt from outcomes alone, and the earlier ones are rehearsed.
extends: demo.yaml
collection: {episodes: 8}
budget: {iterations: 10}
eval: {episodes: 96, every: 10}
storage: {keep_checkpoints: 1}
stages:
  shop: {tasks.train: [shop.add_to_cart, shop.remove_from_cart, shop.rate_product, shop.buy]}
  planner: {tasks.train: [planner.colour_note, planner.list_and_shop]}
  chat: {tasks.train: [chat.send_message, chat.block_contact]}
  travel: {tasks.train: [travel.book_flight, travel.cancel_trip, travel.choose_seat]}
