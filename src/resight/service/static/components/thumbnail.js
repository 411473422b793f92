// Thumbnails. An img element cannot send the token, so those near the viewport are fetched, in batches.
import { postJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";

const BATCH_SIZE = 200; // the limit of POST /api/pictures

async function loadBatch(elements) {
  const entries = elements.map((element) => element.dataset.entry);
  const { pictures } = await postJson("pictures", { entries }).catch(() => ({ pictures: {} }));
  for (const element of elements) {
    const picture = pictures[element.dataset.entry];
    const src = `data:image/jpeg;base64,${picture}`;
    element.append(picture ? createElement("img", { src, alt: "" }) : createElement("span", "No preview"));
  }
}

const observer = new IntersectionObserver(
  (records) => {
    const elements = records.filter((record) => record.isIntersecting).map((record) => record.target);
    for (const element of elements) observer.unobserve(element);
    while (elements.length) loadBatch(elements.splice(0, BATCH_SIZE));
  },
  { rootMargin: "600px" },
);

export function createThumbnail(entryId) {
  const element = createElement("span.thumbnail");
  element.dataset.entry = entryId;
  observer.observe(element);
  return element;
}
