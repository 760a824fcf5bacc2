"""A small network learns, from examples alone, the structuring element that dilated them."""

import torch

import numbapool
from numbapool.torch import Dilation2d

STEPS = 200


def main():
    """Train, and print the hidden element beside the learned one."""
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    squares = torch.arange(-2.0, 3.0, device=device) ** 2
    hidden = -(squares[:, None] + 2 * squares) / 20

    # The one-by-one convolution has to find the gain and the offset.
    network = torch.nn.Sequential(Dilation2d(1, 5), torch.nn.Conv2d(1, 1, 1)).to(device)
    torch.nn.init.ones_(network[1].weight)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.05)
    for step in range(1, STEPS + 1):
        images = torch.randn(8, 1, 32, 32, device=device)
        wanted = 2 * numbapool.dilate(images, weights=hidden, layout="NCHW") + 1
        loss = torch.nn.functional.mse_loss(network(images), wanted)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 40 == 0:
            print(f"step {step:3}  loss {loss.item():.6f}")

    # A constant in the element and the offset do the same, so put the top at 0.
    learned = network[0].weight.detach()[0]
    learned = learned - learned.max()
    print(f"\n{'hidden':34}learned")
    for rows in zip(hidden.tolist(), learned.tolist(), strict=True):
        print("    ".join("".join(f"{value + 0:6.2f}" for value in row) for row in rows))
    print(f"\nlargest error {(learned - hidden).abs().max():.3f}")


if __name__ == "__main__":
    main()
