# phone.yaml with adapters and fewer updates, which is what most tests need.
extends: phone
algorithm: {rounds: 2}
actor: {tuning: lora, lr: 6e-4, epochs: 1}
