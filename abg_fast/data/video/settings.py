"""The former home of the video flags."""

from abg_fast.data.video.video_options import VideoOptions

__all__ = ["VideoOptions"]
