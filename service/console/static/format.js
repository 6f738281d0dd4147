// Numbers, dates and the ledger's terms as text. Every date is in UTC, as the ledger's days are.

const COUNT = new Intl.NumberFormat("en-GB");
const SHORT_COUNT = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumFractionDigits: 2,
});

/** The names of an account's settings, by their fields in the API. */
export const SETTING_LABELS = {
  budget: "Total budget",
  monthly: "Monthly quota",
  rate_limit: "Rate limit",
  route: "Route",
  exempt: "Exempt from defences",
};

/** Return a count with separators, such as "12,500". */
export function formatCount(count) {
  return COUNT.format(count);
}

/** Return a count in a few characters, such as "12.5K". */
export function formatShortCount(count) {
  return SHORT_COUNT.format(count);
}

/** Return the value of one of an account's settings in words. */
export function formatSetting(field, value) {
  if (field === "exempt") return value ? "yes" : "no";
  if (field === "route") return value ?? "any";
  if (value === null) return "no limit";
  return typeof value === "number" ? formatCount(value) : String(value);
}

/** Return one of the API's times as "2026-03-01 14:05 UTC". */
export function formatTime(time) {
  return `${time.slice(0, 16).replace("T", " ")} UTC`;
}

/** Return a date as YYYY-MM-DD. */
export function formatDate(date) {
  return date.toISOString().slice(0, 10);
}

/** Return an identifier such as "sudden_sweep" as "Sudden sweep". */
export function formatIdentifier(identifier) {
  return identifier.charAt(0).toUpperCase() + identifier.slice(1).replaceAll(/[_-]/g, " ");
}

/** Return the first day of the month that lies `months` before this one. */
export function startOfMonth(months = 0) {
  const now = new Date();
  return new Date(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - months, 1));
}
