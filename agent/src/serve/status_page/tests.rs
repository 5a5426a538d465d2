use serde_json::json;

use super::*;

/// It would end an attribute, an element and the title, and then run a script.
const MARKUP: &str =
    r#""'></title></td></code><img src=x onerror=alert(1)><script>alert(2)</script>&lt;"#;

/// With its own number and [`MARKUP`] in each field that is shown and may hold any text.
fn marked(age_seconds: f64) -> (String, usize) {
    let mut fields = 0;
    let mut text = || {
        fields += 1;
        format!("field{fields}{MARKUP}")
    };
    let now = Timestamp::now();
    let status = json!({
        "node": "gpu030", "version": text(), "status": "unhealthy", "sampled_at": now,
        "standing": "drained", "mode": "enforce", "scheduler": text(), "busy": false,
        "next_test": now, "test_waits_because": text(), "age_seconds": age_seconds,
        "checks": [
            {"name": text(), "status": "unhealthy", "summary": text(), "clears_when": text()},
            {"name": text(), "status": "not_applicable", "summary": ""},
        ],
        "findings": [{
            "id": "nvidia/fell-off-bus", "title": text(), "cause": "", "blame": "node",
            "fix": [text(), format!("`{}`", text())], "confidence": "certain", "action": "drain",
            "evidence": [{"source": "", "line": 1, "text": text()}],
        }],
        "subjects": {"nvidia/fell-off-bus": [text()]},
        "host": {"os": text(), "kernel": text(), "disks": [], "gpus": [{
            "vendor": "nvidia", "uuid": text(), "model": text(), "slot": text(), "index": 0,
            "healthy": false, "errors": {text(): 1},
        }]},
        "isolation": {
            "features": [{"name": "jobs", "state": "not_enforced", "detail": text()}],
            "leases": 0, "refusals": {},
        },
    });
    let event = json!({"time": now, "kind": text(), "text": text(), "detail": text()});
    let (status, event) = (serde_json::from_value(status), serde_json::from_value(event));
    (render(&status.unwrap(), &[event.unwrap()]), fields)
}

#[test]
fn markup_in_any_field_stays_text() {
    let (page, fields) = marked(0.0);
    let escaped = html! { (MARKUP) }.0;
    for field in 1..=fields {
        assert!(page.contains(&format!("field{field}{escaped}")), "field {field} is not shown");
    }
    assert!(!page.contains("<img") && !page.contains("<script"), "{page}");
}

/// From a file, so that no policy in a header comes to the page's help.
#[test]
#[ignore = "needs chromium"]
fn in_a_browser_markup_makes_no_element() {
    let (dir, (page, fields)) = (tempfile::tempdir().unwrap(), marked(0.0));
    let file = dir.path().join("page.html");
    let report = "<script>const text = document.body.textContent; document.title = `shown \
        ${text.split('<img' + ' src=x').length - 1} made ${document.querySelectorAll('img, script').length - 1}`</script>";
    std::fs::write(&file, page + report).unwrap();
    let document = lab::browse(dir.path(), &format!("file://{}", file.display()), &[]);
    // The GPU's UUID is in an attribute.
    assert!(document.contains(&format!("<title>shown {} made 0<", fields - 1)), "{document}");
}

/// Titles the page with its background's luminance, and the texts whose contrast is under WCAG's 4.5.
const CONTRAST: &str = r#"<script>
const channels = color => color.match(/[\d.]+/g).map(Number);
const linear = it => it <= 0.04045 ? it / 12.92 : ((it + 0.055) / 1.055) ** 2.4;
const luminance = color => [0.2126, 0.7152, 0.0722]
  .reduce((sum, weight, at) => sum + weight * linear(channels(color)[at] / 255), 0);
const behind = it => {
  const color = getComputedStyle(it).backgroundColor;
  return channels(color)[3] === 0 ? behind(it.parentElement) : luminance(color);
};
const isFaint = it => {
  const both = [luminance(getComputedStyle(it).color), behind(it)];
  return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05) < 4.5;
};
const faint = [...document.querySelectorAll('body *:not(script)')].filter(isFaint);
document.title = `${behind(document.body).toFixed()} [${faint.map(it => it.outerHTML)}]`;
</script>"#;

#[test]
#[ignore = "needs chromium"]
fn in_a_browser_every_text_is_legible_in_light_and_in_dark() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("page.html");
    std::fs::write(&file, marked(90.0).0 + CONTRAST).unwrap();
    // Chromium numbers the schemes as their backgrounds' luminance rounds: 0 is dark.
    for scheme in [0, 1] {
        let option = format!("--blink-settings=preferredColorScheme={scheme}");
        let document = lab::browse(dir.path(), &format!("file://{}", file.display()), &[&option]);
        assert!(document.contains(&format!("<title>{scheme} []<")), "{document}");
    }
}

#[test]
fn an_old_snapshot_is_not_passed_off_as_new() {
    assert_eq!([1.0, 90.0].map(|age| marked(age).0.contains("has stalled")), [false, true]);
}
