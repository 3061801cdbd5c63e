# Tasks for the web app beside this file. docs/own-app.md explains every key.
tasks:
  - name: take_away
    instruction: Order a {item} to take away.
    max_steps: 7
    cases: &menu
      - {item: Latte}
      - {item: Bagel}
      - {item: Juice}
      - {item: Mocha}
      - {item: Muffin}
      - {item: Salad}
      - {item: Tea}
      - {item: Scone}
      - {item: Yogurt}
    check: {js: done.join(), equals: "{item} to take away"}

  - name: eat_in
    instruction: Order a {item} to eat in.
    max_steps: 7
    cases: *menu
    check: {js: done.join(), equals: "{item} to eat in"}

  - name: turn_off
    instruction: Turn off {setting}.
    max_steps: 6
    cases: [{setting: Offers}, {setting: History}, {setting: Receipts}, {setting: Location}]
    check: {js: done.join(), equals: "{setting} turned off"}

  - name: book
    instruction: Book a table for {name}.
    max_steps: 7
    cases: [{name: Ada}, {name: Ben}, {name: Chloe}, {name: Dev}, {name: Elif}]
    check: {element: h1, equals: "Table for {name}"}
