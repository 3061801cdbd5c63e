from coach.algorithms import leave_one_out


def tally(episodes, toolkit, weight):
    steps = [step for episode in episodes for step in episode.steps]
    toolkit.update_actor(steps, weight * leave_one_out(toolkit.rewards(steps)))
    toolkit.memory.setdefault("solved", []).append(sum(episode.success for episode in episodes))
    return {"calls": len(toolkit.memory["solved"]), "solved": sum(toolkit.memory["solved"])}
