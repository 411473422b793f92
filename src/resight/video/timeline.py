"""Frame numbers and increasing timestamps for a stream whose packets may be reordered, reset or damaged."""

import heapq
import logging
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger(__name__)

_REORDER_WINDOW = 17  # H.264 and H.265 delay a frame by at most 16 others
_SPARSE_PTS_TOLERANCE_FRAMES = 4.5
_MIN_INTERVAL_SECONDS = 1e-6
_DISCONTINUITY_THRESHOLD_SECONDS = 10  # FFmpeg's dts_delta_threshold


@dataclass
class _Packet:
    index: int  # in decoding order
    segment: int  # the number of earlier timestamp resets
    pts: float | None
    has_error: bool = False
    is_decodable: bool = True


class TimelineEntry(NamedTuple):
    """A 1-based frame number, the seconds since frame 1, and the decoded frame (None if its packet is damaged)."""

    number: int
    timestamp: float
    frame: Any


class Timeline:
    """Matches decoded frames to their packets, and assigns frame numbers and strictly increasing timestamps.

    A decoder returns frames in presentation order, but some containers (AVI, ASF, remuxed raw streams) attach the
    timestamps in decoding order. Frames are therefore buffered, and each takes the smallest buffered timestamp.

    Args:
        path: The video, for warnings.
        frame_rate: Nominal frames per second, for frames without a usable timestamp.
        has_frame_per_packet: Whether every packet encodes one frame, so that a packet without output is damaged even
            if the decoder reports no error.
        allows_discontinuities: Whether the container's timestamps may restart at any packet, as in MPEG-TS.
    """

    def __init__(self, path: Path, frame_rate: float, *, has_frame_per_packet: bool, allows_discontinuities: bool):
        self._path = path
        self._frame_interval = 1 / frame_rate
        self._has_frame_per_packet = has_frame_per_packet
        self._allows_discontinuities = allows_discontinuities
        self._pts_tolerance = 0.0
        self._logged_warnings: set[str] = set()
        # The decoder's input.
        self._packet_count = 0
        self._input_segment = 0
        self._previous_dts = -math.inf
        self._max_pts = -math.inf
        self._keyframe_pts: float | None = None  # of the segment's first keyframe
        self._pending_packets: dict[int, _Packet] = {}
        # The decoder's output.
        self._buffer: deque[tuple[_Packet, Any]] = deque()
        self._pts_heap: list[tuple[int, float]] = []
        self._frame_count = 0
        self._previous_position: tuple[int, float] | None = None
        self._previous_timestamp = -self._frame_interval
        self._pts_offset = 0.0

    def add_packet(self, pts: float | None, dts: float | None, *, is_keyframe: bool, is_discarded: bool) -> int:
        """Register the next packet, with its timestamps in seconds, and return its index."""
        if pts is None:  # where only some packets have a timestamp, a demuxer may attach it to a neighboring packet
            self._pts_tolerance = _SPARSE_PTS_TOLERANCE_FRAMES * self._frame_interval
        # A keyframe is presented after every frame that is decoded before it.
        is_reset = is_keyframe and pts is not None and pts <= self._max_pts - self._pts_tolerance
        if dts is not None and self._allows_discontinuities:
            is_reset |= dts < self._previous_dts - self._pts_tolerance
            self._previous_dts = dts
        if is_reset:
            self._input_segment += 1
            self._max_pts = -math.inf
            self._keyframe_pts = None
        if pts is not None:
            self._max_pts = max(self._max_pts, pts)
        if is_keyframe and self._keyframe_pts is None:
            self._keyframe_pts = -math.inf if pts is None else pts
        index = self._packet_count
        self._packet_count += 1
        # A stream that was cut between keyframes starts with packets that no reader counts as frames.
        is_decodable = (
            not is_discarded and self._keyframe_pts is not None and (pts is None or pts >= self._keyframe_pts)
        )
        self._pending_packets[index] = _Packet(index, self._input_segment, pts, is_decodable=is_decodable)
        return index

    def mark_error(self, packet_index: int) -> None:
        """Record that the decoder rejected a packet."""
        packet = self._pending_packets.get(packet_index)
        if packet is None:
            return
        packet.has_error = True
        # Damage hides the keyframe flag. Unlike a broadcast stream, a file starts with a keyframe.
        if packet.index == 0 and packet.pts is not None and not self._allows_discontinuities:
            packet.is_decodable = True
            self._keyframe_pts = packet.pts

    def add_frame(self, packet_index: int | None, frame: Any) -> Iterator[TimelineEntry]:
        """Buffer the decoder's next frame, and yield the entries that leave the buffer."""
        packet = _Packet(-1, self._input_segment, None)
        if packet_index in self._pending_packets:
            packet = self._pending_packets.pop(packet_index)
        if frame.interlaced_frame:  # each field may have a separate packet
            self._has_frame_per_packet = False
        self._buffer.append((packet, frame))
        if packet.pts is not None:
            heapq.heappush(self._pts_heap, (packet.segment, packet.pts))
        if len(self._buffer) > _REORDER_WINDOW:
            yield from self._pop_frame()

    def flush(self) -> Iterator[TimelineEntry]:
        """Yield the remaining entries at the end of the stream."""
        while self._buffer:
            yield from self._pop_frame()
        yield from self._pop_damaged_frames(_Packet(self._packet_count, self._input_segment, math.inf))

    def _pop_frame(self) -> Iterator[TimelineEntry]:
        packet, frame = self._buffer.popleft()
        if packet.pts is not None:
            packet.segment, packet.pts = heapq.heappop(self._pts_heap)
        yield from self._pop_damaged_frames(packet)
        if frame.is_corrupt:
            self._warn_once("is damaged; the decoder concealed the errors")
        yield self._create_entry(packet, frame)

    def _pop_damaged_frames(self, next_packet: _Packet) -> Iterator[TimelineEntry]:
        """Yield an entry for each packet that precedes `next_packet` and produced no frame."""
        packets = [packet for packet in self._pending_packets.values() if _precedes(packet, next_packet)]
        for packet in sorted(packets, key=lambda packet: (packet.segment, packet.pts or 0)):
            del self._pending_packets[packet.index]
            if packet.is_decodable and self._is_damaged(packet, next_packet):
                self._warn_once("cannot be decoded; it is skipped, and the later frames keep their numbers")
                yield self._create_entry(packet, None)

    def _is_damaged(self, packet: _Packet, next_packet: _Packet) -> bool:
        if (packet.segment, packet.pts) == self._previous_position:  # a header or an invisible frame
            return False
        # A decoder may drop its delayed frames at a reset.
        return packet.has_error or (self._has_frame_per_packet and packet.segment == next_packet.segment)

    def _create_entry(self, packet: _Packet, frame: Any) -> TimelineEntry:
        timestamp = self._previous_timestamp + self._frame_interval
        if packet.pts is not None:
            timestamp = self._convert_pts(packet.segment, packet.pts, timestamp)
            self._previous_position = (packet.segment, packet.pts)
        self._previous_timestamp = timestamp
        self._frame_count += 1
        return TimelineEntry(self._frame_count, timestamp, frame)

    def _convert_pts(self, segment: int, pts: float, predicted_timestamp: float) -> float:
        if self._previous_position is None:
            self._pts_offset = predicted_timestamp - pts
            return predicted_timestamp
        if segment != self._previous_position[0]:
            self._warn_once("resets the timestamps; its time continues from the previous frame, without a gap")
            self._pts_offset = predicted_timestamp - pts
        timestamp = pts + self._pts_offset
        if abs(timestamp - predicted_timestamp) < self._pts_tolerance:
            return predicted_timestamp
        interval = timestamp - self._previous_timestamp
        if interval < _MIN_INTERVAL_SECONDS:
            self._warn_once("has a timestamp that does not increase; its time is computed from the frame rate")
            return predicted_timestamp
        if self._allows_discontinuities and interval > _DISCONTINUITY_THRESHOLD_SECONDS:
            self._warn_once("follows a timestamp discontinuity, which is read as a gap; if it is not, give `rate`")
        return timestamp

    def _warn_once(self, problem: str) -> None:
        if problem not in self._logged_warnings:
            self._logged_warnings.add(problem)
            log.warning("%s: frame %d %s. Later cases are not listed.", self._path, self._frame_count + 1, problem)


def _precedes(packet: _Packet, other: _Packet) -> bool:
    if packet.pts is None or other.pts is None:
        return packet.index < other.index
    return (packet.segment, packet.pts) < (other.segment, other.pts)
