# AndroidWorld-Generalization's unseen instances. docs/generalisation.md says what is published and what is ours.
# Hardware: one 80 GB GPU, 64 GB of main memory and 60 GB of disk.
extends: androidworld.yaml
tasks: {train: ["*"], eval: null, train_steps: 20}
split:
  regimes: [instance]
  test_seeds: [30, 7, 1234]
  train: 16
  validation: 1
  leave_out:  # the 38 templates whose goal does not vary with the seed
    - AudioRecorderRecordAudio
    - Browser*
    - Camera*
    - ClockStopWatch*
    - ExpenseAddMultipleFrom*
    - ExpenseDeleteDuplicates*
    - MarkorCreateFolder
    - MarkorDeleteAllNotes
    - MarkorDeleteNewestNote
    - MarkorTranscribeReceipt
    - RecipeAddMultipleRecipesFromImage
    - RecipeAddMultipleRecipesFromMarkor
    - RecipeDeleteDuplicate*
    - SimpleCalendarEventsInNextWeek
    - SimpleCalendarNextEvent
    - SystemBluetooth*
    - SystemBrightness*
    - SystemWifi*
    - TasksDueNextWeek
    - TasksHighPriorityTasks
    - TurnOffWifiAndTurnOnBluetooth
curriculum: {by: budget}
algorithm: {name: grpo, group: 8}
prm: {name: none}
