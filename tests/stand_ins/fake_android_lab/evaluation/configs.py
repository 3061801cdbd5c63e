from evaluation.task import SingleTask


class Airplane(SingleTask):
    def judge(self, tree, line):
        return line["command"]["adb shell 'settings get global airplane_mode_on'"] != "0"


class Battery(SingleTask):
    def judge(self, tree, line):
        return "Battery" in tree and "Display" not in tree


class Version(SingleTask):
    def judge(self, tree, line):
        return self.check_answer(line, "13")


class Removed(SingleTask):
    def judge(self, tree, line):
        return "maps" not in line["command"]["adb shell pm list packages | grep 'com.maps'"]


class AppConfig:
    def __init__(self, file):
        self.metrics = {f"setting_{n}": judge for n, judge in enumerate((Airplane, Battery, Version, Removed))}
