# A tiny Qwen2.5-VL that has learnt UI-TARS-1.5's syntax and little else: a CPU stand-in for the 7B model.
model: {name: untrained-qwen2.5-vl, threads: 1}
format: {name: ui-tars-1.5, args: {screenshots: 2}}
device: {name: phone, count: 8, args: {width: 140, height: 308}}  # the size at which it sees a 1080x2400 screen
tasks: {train: [shop.add_to_cart, chat.mute_chat, settings.flip_switch, planner.tick_todo]}
collection: {episodes: 8, max_tokens: 24}
algorithm: {name: sft, guess: true}
actor: {tuning: full, lr: 2e-3, lr_warmup: 5, lr_decay: 160, batch: 8}
budget: {iterations: 30}
eval: {episodes: 0}
storage: {checkpoint_every: 10, episodes_gb: 0}
