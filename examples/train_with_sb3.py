"""Train a decoder with Stable-Baselines3 directly, and test it on a held-out seed."""

import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

import bmi_gym

ENV, FEATURES = "bmi_gym/Cursor2D-v0", {"smoothing_s": 0.07, "normalise": False}


def main() -> float:
    """Train PPO, and return its success rate on a held-out seed."""
    sessions = VecNormalize(bmi_gym.make_sb3_vec(ENV, n_envs=64, features=FEATURES))
    low_noise = {"log_std_init": -1.5}  # SB3's default noise is twice a typical action.
    model = PPO("MlpPolicy", sessions, n_steps=64, batch_size=2048, policy_kwargs=low_noise, seed=0)
    model.learn(100_000)

    hits = []

    def record_success(local_variables: dict, _: dict) -> None:
        if local_variables["done"]:
            hits.append(local_variables["info"]["is_success"])

    test_sessions = bmi_gym.make_sb3_vec(ENV, n_envs=4, seed=1000, features=FEATURES)
    test_sessions = VecNormalize(test_sessions, training=False, norm_reward=False)
    test_sessions.obs_rms = sessions.obs_rms
    reward, _ = evaluate_policy(model, test_sessions, n_eval_episodes=200, callback=record_success)
    print(f"Success {np.mean(hits):.0%}, reward {reward:.2f} per trial")
    return float(np.mean(hits))


if __name__ == "__main__":
    main()
