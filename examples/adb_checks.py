"""A check in Python, for adb_tasks.yaml."""


def knows_the_version(evidence):
    return evidence.answer.strip() == evidence.shell("getprop ro.build.version.release")
