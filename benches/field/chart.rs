//! The comparison as one picture.

use crate::peers::Contest;

/// For each job, a bar for dagsync and one for the best other tool, which is always full width.
pub(crate) fn svg(contests: &[Contest]) -> String {
    const WIDTH: f64 = 380.0;
    let mut body = String::new();
    for (row, Contest { job, results }) in contests.iter().enumerate() {
        let ours = results[0];
        let best = *results[1..].iter().min_by(|a, b| a.1.seconds.total_cmp(&b.1.seconds)).unwrap();
        let top = 44 + 46 * row;
        body += &format!("<text x='140' y='{}' text-anchor='end'>{job}</text>\n", top + 21);
        for ((tool, sample), y, fill) in [(ours, top, "#2563eb"), (best, top + 18, "#9ca3af")] {
            let width = WIDTH * sample.seconds / best.1.seconds.max(ours.1.seconds);
            body +=
                &format!("<rect x='150' y='{y}' width='{width:.1}' height='15' fill='{fill}'/>");
            body += &format!(
                "<text x='{:.1}' y='{}'>{tool} {:.3} s</text>\n",
                156.0 + width,
                y + 12,
                sample.seconds
            );
        }
    }
    let height = 50 + 46 * contests.len();
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='660' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='660' height='{height}' fill='white'/>\n\
         <text x='150' y='26' font-weight='bold'>dagsync and the fastest other tool; shorter is better</text>\n{body}</svg>\n"
    )
}
