import torch

from attacker_client.data_free.maze import Maze

CPU = torch.device("cpu")


def test_maze_climbs_towards_disagreement_by_answers_alone():
    """The service is sure only of bright images, and the copy is sure of none."""
    maze, generator, brightness = Maze(12, CPU), torch.Generator().manual_seed(0), []
    for _ in range(40):
        images = maze.propose(64, generator)
        brightness.append(light := images.mean(dim=(1, 2, 3)))
        sure = light[:, None] * torch.eye(2)[torch.arange(128) % 2]
        maze.learn(images, sure + (1 - light[:, None]) / 2, lambda x: torch.zeros(len(x), 2))
    assert brightness[-1].mean() > brightness[0].mean() + 0.15
