// Formatting of numbers, times and codes for display.

export const formatNumber = (number) => number.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatCode = (code) => code.replaceAll("_", " ");

export function formatDollars(amount) {
  const decimalCount = amount > 0 && amount < 0.1 ? 4 : 2;
  return `$${amount.toFixed(decimalCount)}`;
}

export function formatDuration(seconds) {
  return seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

export function formatTime(timestampSeconds) {
  return new Date(timestampSeconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
}
