// Applies the stored theme before the first paint. Without one, the system's theme applies.
document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
