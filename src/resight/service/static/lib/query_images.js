// Query images. A URL refers to one by id. Files stay in memory for Back, and crops in sessionStorage for a reload.
const MAX_FILE_COUNT = 10;
const MAX_CROP_COUNT = 10;
const MAX_CROP_SIZE = 512; // pixels; at least twice the input height of common encoders
const MAX_FRAME_SIZE = 1920;
const MIN_CROP_ASPECT_RATIO = 1.3; // height / width

const imagesById = new Map();

/** Keep `file` in memory and return its id. */
export function storeImage(file) {
  const imageId = Math.random().toString(36).slice(2, 10);
  imagesById.set(imageId, { file });
  if (imagesById.size > MAX_FILE_COUNT) imagesById.delete(imagesById.keys().next().value);
  return imageId;
}

export function clearImages() {
  imagesById.clear();
  sessionStorage.removeItem("crops");
}

/**
 * Return the image with this id as { file, bitmap, isCrop }, or null if it is not in memory.
 * @throws {Error} The browser cannot decode the file.
 */
export async function loadImage(imageId) {
  const image = imagesById.get(imageId);
  if (!image) return null;
  image.bitmap ??= await createImageBitmap(image.file).catch(() => {
    throw new Error(`“${image.file.name}” is not an image that this browser can show. Choose a JPEG or PNG file.`);
  });
  const { width, height } = image.bitmap;
  image.isCrop = height >= MIN_CROP_ASPECT_RATIO * width && width < MAX_CROP_SIZE;
  return image;
}

export function getFullBox(bitmap) {
  return [0, 0, bitmap.width, bitmap.height];
}

/** Return a canvas with the `box` (left, top, right, bottom) of `bitmap`, scaled down to at most `maxSize` pixels. */
function drawRegion(bitmap, [left, top, right, bottom], maxSize) {
  const scale = Math.min(1, maxSize / Math.max(right - left, bottom - top));
  const canvas = document.createElement("canvas");
  canvas.width = Math.max(1, Math.round(scale * (right - left)));
  canvas.height = Math.max(1, Math.round(scale * (bottom - top)));
  const context = canvas.getContext("2d");
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, left, top, right - left, bottom - top, 0, 0, canvas.width, canvas.height);
  return canvas;
}

export function drawFrame(bitmap) {
  return drawRegion(bitmap, getFullBox(bitmap), MAX_FRAME_SIZE);
}

function readCrops() {
  return JSON.parse(sessionStorage.getItem("crops") ?? "[]");
}

/** Return the `box` of `bitmap` as a PNG data URL, and store it under `key`. */
export function storeCrop(key, bitmap, box) {
  const dataUrl = drawRegion(bitmap, box, MAX_CROP_SIZE).toDataURL();
  const crops = [[key, dataUrl], ...readCrops().filter(([storedKey]) => storedKey !== key)];
  for (let cropCount = MAX_CROP_COUNT; cropCount > 0; cropCount -= 1) {
    try {
      sessionStorage.setItem("crops", JSON.stringify(crops.slice(0, cropCount)));
      break;
    } catch {
      // The storage quota is exceeded, so the oldest crop is dropped.
    }
  }
  return dataUrl;
}

/** Return the data URL that is stored under `key`, or undefined. */
export function findCrop(key) {
  return new Map(readCrops()).get(key);
}

export function convertToFile(dataUrl) {
  const bytes = Uint8Array.from(atob(dataUrl.split(",")[1]), (character) => character.charCodeAt(0));
  return new File([bytes], "query");
}
