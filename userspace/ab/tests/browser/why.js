function checks(page, check, fill) {
  check(page.body.innerText.includes("<img src=x>"), "the rival's name is missing");
  check(page.querySelector(".causes").getBoundingClientRect().top < 400, "causes out of sight");
  check(fill("rect.own") !== fill("rect.rival-1"), "subject and rival share a colour");
  const timelines = page.querySelectorAll("section:first-of-type svg");
  check(timelines.length === 5, `${timelines.length} timelines`);
  for (const timeline of timelines) {
    const width = (mark) => mark.getBoundingClientRect().width;
    const cover = (marks) => [...timeline.querySelectorAll(marks)].reduce((sum, mark) => sum + width(mark), 0);
    check(timeline.textContent.match(/CPU \d/g).length === 2, `${timeline.ariaLabel}: not a lane per CPU`);
    check(cover(".queued") > 0.7 * width(timeline), `${timeline.ariaLabel}: the wait is not marked`);
    check(cover("g rect") > 1.5 * width(timeline), `${timeline.ariaLabel}: the lanes have holes`);
  }
}
