// Formatting and parsing of times. A time is a Unix timestamp, or the seconds elapsed since a recording's origin.
const UNIX_TIME_THRESHOLD = 1e8; // as in resight.gallery
const SECONDS_PER_DAY = 86_400;
const TIME_OF_DAY_PATTERN = String.raw`(?<hours>\d{1,2}):(?<minutes>[0-5]\d)(?::(?<seconds>[0-5]\d(?:\.\d+)?))?(?: ?(?<meridiem>[ap])m)?`;
const DATE_PATTERN = String.raw`(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)`;
const ZONE_PATTERN = String.raw`(?<zone>z|utc|(?:utc)?(?<zoneSign>[+-])(?<zoneHours>\d\d)(?::?(?<zoneMinutes>\d\d))?)`;
const DATED_PATTERN = new RegExp(`^(?:${DATE_PATTERN})?(?:(?:^|t|,? )${TIME_OF_DAY_PATTERN} ?${ZONE_PATTERN}?)?$`);
const ELAPSED_PATTERN = new RegExp(`^(?<sign>-)?(?:day (?<day>[1-9]\\d*),? )?${TIME_OF_DAY_PATTERN}$`);

export function isUtcSelected() {
  return localStorage.getItem("timeZone") === "utc";
}

export function selectUtc(isSelected) {
  localStorage.setItem("timeZone", isSelected ? "utc" : "local");
}

export function hasDate(time) {
  return time !== null && time >= UNIX_TIME_THRESHOLD;
}

// Returns the date and the time of day. The date of an elapsed time is "Day N", or "" within the first 24 hours.
function splitTime(time) {
  const offsetMinutes = hasDate(time) && !isUtcSelected() ? new Date(1000 * time).getTimezoneOffset() : 0;
  const isoString = new Date(1000 * Math.floor(Math.abs(time) - 60 * offsetMinutes)).toISOString();
  const timeOfDay = isoString.slice(11, 19);
  if (hasDate(time)) return [isoString.slice(0, 10), timeOfDay];
  if (time < 0) return ["", `-${timeOfDay}`];
  const dayIndex = Math.floor(time / SECONDS_PER_DAY);
  return [dayIndex ? `Day ${dayIndex + 1}` : "", timeOfDay];
}

export function formatTime(time) {
  return time === null ? "No time" : splitTime(time).join(" ").trim();
}

export function formatTimeOfDay(time) {
  return splitTime(time)[1];
}

/** Return "start – end", with the date only once if both have the same. */
export function formatTimeRange(start, end) {
  if (start === null || formatTime(start) === formatTime(end)) return formatTime(start);
  const isSameDate = splitTime(start)[0] === splitTime(end)[0];
  return `${formatTime(start)} – ${isSameDate ? formatTimeOfDay(end) : formatTime(end)}`;
}

export function formatDuration(seconds) {
  if (seconds === null) return "–";
  const total = Math.round(seconds);
  if (total < 60) return `${total} s`;
  if (total < 3600) return `${Math.floor(total / 60)} min ${total % 60} s`;
  return `${Math.floor(total / 3600)} h ${Math.floor((total % 3600) / 60)} min`;
}

// Returns the seconds since midnight for the groups of TIME_OF_DAY_PATTERN, or NaN if the hour is out of range.
function computeTimeOfDay({ hours = 0, minutes = 0, seconds = 0, meridiem }) {
  if (Number(hours) > (meridiem ? 12 : 24)) return NaN;
  const hourOfDay = meridiem ? (hours % 12) + (meridiem === "p" ? 12 : 0) : Number(hours);
  return 3600 * hourOfDay + 60 * minutes + Number(seconds);
}

// Returns the Unix time for the groups of DATED_PATTERN, or NaN if the date does not exist.
function computeTimestamp(groups) {
  const { year, month, day, zone, zoneSign, zoneHours = 0, zoneMinutes = 0 } = groups;
  const midnight = new Date(Date.UTC(year, month - 1, day));
  if (midnight.getUTCMonth() !== month - 1) return NaN;
  const timeOfDay = computeTimeOfDay(groups);
  if (!zone && !isUtcSelected()) return new Date(year, month - 1, day, 0, 0, 0, 1000 * timeOfDay) / 1000;
  const offsetSeconds = (zoneSign === "-" ? -1 : 1) * (3600 * zoneHours + 60 * zoneMinutes);
  return midnight / 1000 + timeOfDay - offsetSeconds;
}

/**
 * Parse a time as an operator types it. A date and time with no zone is in the selected time zone.
 * @param {string} text The value of an input.
 * @param {{start: number, end: number}} range The earliest and the latest time of the entries.
 * @param {?number} referenceTime A time whose date applies if `text` has none.
 * @returns {number} Seconds.
 * @throws {RangeError} With a message that completes a sentence whose subject is the input.
 */
export function parseTime(text, range, referenceTime = null) {
  const normalizedText = text.normalize("NFKC").trim().toLowerCase().replace(/\s+/g, " ");
  const example = formatTime(range.end);
  const dated = normalizedText.match(DATED_PATTERN)?.groups;
  const elapsed = normalizedText.match(ELAPSED_PATTERN)?.groups;
  let time = NaN;
  if (dated?.year) {
    if (!hasDate(range.end))
      throw new RangeError(`has a date, but the recordings have none. Use a time such as ${example}.`);
    time = computeTimestamp(dated);
  } else if (dated && (hasDate(range.start) || hasDate(referenceTime))) {
    const [date] = splitTime(referenceTime ?? range.start);
    const isAmbiguous = referenceTime === null && date !== splitTime(range.end)[0];
    if (isAmbiguous)
      throw new RangeError(`needs a date, as the recordings cover several days. Use a time such as ${example}.`);
    time = computeTimestamp({ ...dated, ...date.match(DATE_PATTERN).groups });
  } else if (elapsed && !hasDate(range.start)) {
    const dayIndex = elapsed.day ? elapsed.day - 1 : 0;
    // In recordings of less than an hour, "1:30" is minutes and seconds, as in a video player.
    const hasNoHours = range.end < 3600 && !elapsed.seconds && !elapsed.meridiem;
    const timeOfDay = computeTimeOfDay(hasNoHours ? { minutes: elapsed.hours, seconds: elapsed.minutes } : elapsed);
    time = (elapsed.sign ? -1 : 1) * (dayIndex * SECONDS_PER_DAY + timeOfDay);
  } else if (/^\d+(\.\d+)?$/.test(normalizedText) && !hasDate(range.start)) {
    time = Number(normalizedText);
  }
  if (!(time < 1e11)) throw new RangeError(`is not a valid time. Use a time such as ${example}.`);
  return time;
}
