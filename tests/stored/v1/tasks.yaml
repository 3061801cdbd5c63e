version: 1
apps: {Settings: com.android.settings}
tasks:
  - name: bluetooth
    instruction: Turn Bluetooth {state}.
    app: Settings
    cases: [{state: on, value: 1}]
    setup: svc bluetooth disable
    check: {shell: settings get global bluetooth_on, equals: "{value}"}
    solution: click(point='<point>500 500</point>')
