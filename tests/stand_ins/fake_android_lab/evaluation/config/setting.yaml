APP: Settings
package: com.android.settings
tasks:
  - task_id: setting_0
    task: Switch airplane mode on
    metric_type: query_detect
    adb_query: adb shell 'settings get global airplane_mode_on'
  - task_id: setting_1
    task: Open the battery page
    metric_type: operation
  - task_id: setting_2
    task: Which Android is this?
    metric_type: operation
  - task_id: setting_3
    task: Remove the maps app
    metric_type: operation
    adb_query: adb shell pm list packages | grep 'com.maps'
