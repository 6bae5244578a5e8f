// What only the browser knows: the reader's time zone, and how old things are by now.

const UNITS = [["d", 86400], ["h", 3600], ["m", 60]];
const DAYS_AS_AGE = 7;

function keepZone() {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  document.cookie = `mosaic-zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;
  return zone;
}

// A page in another zone is loaded again, but only once: the desk may not know this one.
function tellZone() {
  const zone = keepZone();
  const shown = document.body.dataset.zone ?? zone;
  if (shown === zone || document.hidden || history.state?.zone === zone) return;
  history.replaceState({ ...history.state, zone }, "");
  location.reload();
}

// What is older keeps the date that the server gave it.
function showAges() {
  for (const time of document.querySelectorAll("time.age")) {
    const seconds = (Date.now() - Date.parse(time.dateTime)) / 1000;
    const [unit, size] = UNITS.find(([, size]) => seconds >= size) ?? [];
    const age = unit ? `${Math.floor(seconds / size)}${unit} ago` : "just now";
    const words = seconds < DAYS_AS_AGE * 86400 ? age : time.title.split(",")[0];
    if (time.textContent !== words) time.textContent = words;
  }
}

// So that a reload, or a tab that the phone has put to sleep, comes back to what was being read.
function pinAddress() {
  const address = document.querySelector("[data-address]")?.dataset.address;
  if (address) history.replaceState(history.state, "", address + location.hash);
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("[data-fold]")) return;
  const files = [...document.querySelectorAll("details.file")];
  const open = !files.some((file) => file.open);
  for (const file of files) file.open = open;
});
document.addEventListener("submit", keepZone); // A login may follow the loss of all cookies.
document.addEventListener("desk:updated", () => (showAges(), pinAddress()));
document.addEventListener("visibilitychange", () => (tellZone(), showAges()));
setInterval(showAges, 15000);
tellZone();
showAges();
pinAddress();
