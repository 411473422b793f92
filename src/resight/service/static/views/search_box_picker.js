// Selecting a person in a frame: by dragging, with the keyboard, or among detections.
// A box is [left, top, right, bottom] in the frame's pixels.
import { createElement, formatPercentage } from "../lib/dom.js";
import { drawFrame } from "../lib/query_images.js";

const MIN_DRAG_PIXELS = 8; // on the screen; a shorter drag is a click
const KEYBOARD_STEP = 0.02; // of the frame's size
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const KEYBOARD_HELP = "Frame. Arrow keys move the box, Shift with an arrow key resizes it, and Enter searches.";

function clamp(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}

/** Create a picker for `bitmap` that calls `onSelect(box)`. */
export function createBoxPicker(bitmap, onSelect) {
  const { width, height } = bitmap;
  const canvas = Object.assign(drawFrame(bitmap), { tabIndex: 0, role: "application", ariaLabel: KEYBOARD_HELP });
  const selection = createElement("div.selection", { hidden: true });
  const element = createElement("div.box-picker", canvas, selection);
  element.style.setProperty("--aspect-ratio", width / height);
  let selectedBox = null;
  let drag = null; // { startEvent, previousBox, isActive }

  function positionElement(boxElement, [left, top, right, bottom]) {
    const insets = [top / height, 1 - right / width, 1 - bottom / height, left / width];
    boxElement.style.inset = insets.map(formatPercentage).join(" ");
  }

  function setBox(box) {
    selectedBox = box;
    selection.hidden = !box;
    if (box) positionElement(selection, box);
  }

  function setDetections(boxes) {
    const sortedBoxes = boxes.toSorted((left, right) => left[0] - right[0]);
    const getArea = ([left, top, right, bottom]) => (right - left) * (bottom - top);
    const buttons = sortedBoxes.map((box, index) => {
      const ariaLabel = `Detected person ${index + 1}`;
      const button = createElement("button.detection", { type: "button", ariaLabel, onclick: () => onSelect(box) });
      // A small box must not be covered by a larger one.
      button.style.zIndex = 1 + boxes.filter((otherBox) => getArea(otherBox) > getArea(box)).length;
      positionElement(button, box);
      return button;
    });
    element.replaceChildren(canvas, selection, ...buttons);
  }

  function getFramePoint({ clientX, clientY }) {
    const bounds = canvas.getBoundingClientRect();
    const x = (width * (clientX - bounds.left)) / bounds.width;
    const y = (height * (clientY - bounds.top)) / bounds.height;
    return [clamp(x, 0, width), clamp(y, 0, height)];
  }

  element.onpointerdown = (event) => {
    if (event.button === 0) drag = { startEvent: event, previousBox: selectedBox, isActive: false };
  };
  element.onpointermove = (event) => {
    if (!drag || !event.buttons) return;
    const distance = Math.hypot(event.clientX - drag.startEvent.clientX, event.clientY - drag.startEvent.clientY);
    drag.isActive ||= distance >= MIN_DRAG_PIXELS;
    if (!drag.isActive) return;
    element.setPointerCapture(event.pointerId); // only now, as a captured pointer does not click a detection
    const [startX, startY] = getFramePoint(drag.startEvent);
    const [endX, endY] = getFramePoint(event);
    setBox([Math.min(startX, endX), Math.min(startY, endY), Math.max(startX, endX), Math.max(startY, endY)]);
  };
  element.onpointerup = () => {
    if (drag?.isActive) {
      const [left, top, right, bottom] = selectedBox;
      if (Math.min(right - left, bottom - top) >= 2) onSelect(selectedBox);
      else setBox(drag.previousBox);
    }
    drag = null;
  };
  element.onpointercancel = () => {
    if (drag) setBox(drag.previousBox);
    drag = null;
  };
  canvas.onkeydown = (event) => {
    if (event.key === "Enter" && selectedBox) onSelect(selectedBox);
    if (!(event.key in ARROW_DIRECTIONS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [left, top, right, bottom] = selectedBox ?? [0.44 * width, 0.3 * height, 0.56 * width, 0.7 * height];
    const [directionX, directionY] = ARROW_DIRECTIONS[event.key];
    const stepX = directionX * KEYBOARD_STEP * width;
    const stepY = directionY * KEYBOARD_STEP * height;
    if (event.shiftKey) {
      setBox([left, top, clamp(right + stepX, left + 2, width), clamp(bottom + stepY, top + 2, height)]);
    } else {
      const offsetX = clamp(stepX, -left, width - right);
      const offsetY = clamp(stepY, -top, height - bottom);
      setBox([left + offsetX, top + offsetY, right + offsetX, bottom + offsetY]);
    }
  };
  return { element, canvas, setBox, setDetections };
}
