// The query panel: the file input, and the frame in which a person is selected.
import { postForm } from "../lib/api.js";
import { createButton, createElement, setChildren } from "../lib/dom.js";
import { navigate } from "../lib/router.js";
import { getSummary } from "../lib/summary.js";
import { formatCount } from "../lib/text.js";
import { createThumbnail } from "../components/thumbnail.js";
import { createBoxPicker } from "./search_box_picker.js";
import { convertToFile, findCrop, getFullBox, loadImage, storeCrop, storeImage } from "../lib/query_images.js";

// Weak detections, which only a tracker can use, would cover the people. Detectors differ in their score scales.
const MIN_RELATIVE_SCORE = 0.8;
const DRAG_HINT = "Drag a box around one person.";

function parseBox(text) {
  const box = text?.split(",").map(Number);
  return box?.length === 4 && box[2] > box[0] && box[3] > box[1] ? box : null;
}

async function detectPeople(image, canvas) {
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.92));
  const { detections } = await postForm("detect", { images: blob });
  const scale = image.bitmap.width / canvas.width;
  const minScore = MIN_RELATIVE_SCORE * Math.max(...detections[0].map(({ score }) => score));
  const confidentDetections = detections[0].filter(({ score }) => score >= minScore);
  return confidentDetections.map(({ box }) => box.map((coordinate) => scale * coordinate));
}

async function showDetections(image, picker, hint) {
  hint.textContent = `Detecting people… ${DRAG_HINT}`;
  try {
    image.detections ??= await detectPeople(image, picker.canvas);
    picker.setDetections(image.detections);
    const detectedPeople = formatCount(image.detections.length, "person");
    hint.textContent = image.detections.length
      ? `${detectedPeople} detected. Select one, or drag a box.`
      : `No person was detected. ${DRAG_HINT}`;
  } catch (error) {
    hint.textContent = `${error.message} ${DRAG_HINT}`;
  }
}

/**
 * Create the query panel.
 * @param {function(Object)} startSearch Called with the URL parameters of a new query, `image` and `box`.
 */
export function createQueryPanel(startSearch) {
  const fileInput = createElement("input", { type: "file", accept: "image/*", id: "file" });
  const fileLabel = createElement("strong");
  const dropZone = createElement(
    "label.drop-zone",
    fileLabel,
    createElement("span", "or drop or paste one: a full frame, or a crop of one person"),
    fileInput,
  );
  const frameContainer = createElement("div.frame");
  const element = createElement("section.query", { ariaLabel: "Query" }, frameContainer, dropZone);
  let displayedImage = null;
  let picker = null;

  fileInput.onchange = () => {
    // A new image starts with no filter, camera or time from the previous search.
    if (fileInput.files.length) navigate("/search", { image: storeImage(fileInput.files[0]) });
    fileInput.value = ""; // so that selecting the same file again fires a change event
  };

  function showImage(image, imageId) {
    displayedImage = image;
    element.classList.toggle("has-frame", Boolean(image && !image.isCrop));
    frameContainer.replaceChildren();
    if (!image) return;
    const selectBox = (box) => startSearch({ image: imageId, box: box.map(Math.round).join(",") });
    picker = createBoxPicker(image.bitmap, selectBox);
    const hint = createElement(
      "p.muted",
      { ariaLive: "polite" },
      image.isCrop ? "Drag a box to search a part of it." : DRAG_HINT,
    );
    const selectAllButton =
      !image.isCrop && createButton("Use the whole image", () => selectBox(getFullBox(image.bitmap)), "link");
    setChildren(frameContainer, picker.element, createElement("div.hint", hint, selectAllButton));
    if (getSummary().detector && !image.isCrop) showDetections(image, picker, hint);
  }

  /**
   * Show the query that the URL `parameters` describe.
   * @returns {Promise<?{fields: Object, preview: Element}>} Its form fields, or null if no person is selected yet.
   */
  async function update(parameters, signal) {
    fileLabel.textContent = parameters.image || parameters.entry ? "Choose another image" : "Choose an image";
    const image = await loadImage(parameters.image).catch((error) => {
      showImage(null);
      throw error;
    });
    signal.throwIfAborted();
    if (image !== displayedImage) showImage(image, parameters.image);
    if (parameters.entry) return { fields: { entries: parameters.entry }, preview: createThumbnail(parameters.entry) };
    if (!parameters.image) return null;

    const box = parseBox(parameters.box);
    if (image) picker.setBox(box);
    if (image && !image.isCrop && !box) return null;
    const cropKey = `${parameters.image}/${box}`;
    const dataUrl = image ? storeCrop(cropKey, image.bitmap, box ?? getFullBox(image.bitmap)) : findCrop(cropKey);
    if (!dataUrl) throw new Error("This tab no longer has the image of this search. Choose it again.");
    const preview = createElement("span.thumbnail", createElement("img", { src: dataUrl, alt: "The query" }));
    return { fields: { images: convertToFile(dataUrl) }, preview };
  }

  return { element, update };
}
