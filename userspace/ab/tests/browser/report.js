function checks(page, check, fill) {
  check(page.title.startsWith("Scheduler comparison"), "wrong title");
  check(page.querySelector(".verdict h2").getBoundingClientRect().bottom < 400, "verdict out of sight");
  check(fill("circle.arm-A") !== fill("circle.arm-B"), "arms share a colour");
  for (const plot of page.querySelectorAll("svg")) {
    const frame = plot.getBoundingClientRect();
    check(frame.width > 500 && frame.height > 50, `${plot.ariaLabel}: too small`);
    check(plot.querySelector("[class*=arm-]"), `${plot.ariaLabel}: no data`);
    check(!/NaN|inf/.test(plot.innerHTML), `${plot.ariaLabel}: a figure is not finite`);
  }
}
