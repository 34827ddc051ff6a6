//! Rewrites what p4c reads, and the JSON that it makes for BMv2, into forms that BMv2 interprets faster. No result changes.

mod conditions;
mod flow;
mod masks;
mod nodes;
mod pins;
mod variables;

use serde_json::Value;

use masks::Widths;
pub use pins::{pin_values, pinned};
use variables::Cells;

/// None if the JSON is not laid out as p4c's is known to be.
pub fn tune(json: &str) -> Option<String> {
    let mut program: Value = serde_json::from_str(json).ok()?;
    let widths = Widths::of(&program)?;
    let mentions = variables::mentions(&program);
    for action in program["actions"].as_array_mut()? {
        variables::inline_arguments(action["primitives"].as_array_mut()?, &widths, |name| mentions[name] == 2);
    }
    let cells = Cells::choose(&program, &widths)?;
    for action in program["actions"].as_array_mut()? {
        for primitive in action["primitives"].as_array_mut()? {
            cells.mask_assignment(primitive);
            widths.trim_primitive(primitive, !cells.holds(&primitive["parameters"][0]));
        }
    }
    for state in program["parsers"][0]["parse_states"].as_array_mut()? {
        state["parser_ops"].as_array_mut()?.iter_mut().for_each(|step| widths.trim_primitive(step, true));
    }
    for pipeline in program["pipelines"].as_array_mut()? {
        for conditional in pipeline["conditionals"].as_array_mut()? {
            conditional["expression"] = widths.trimmed(conditional["expression"].take());
            conditions::branch_on_truth(conditional);
        }
        flow::call_actions_directly(pipeline)?;
    }
    cells.replace_fields(&mut program)?;
    variables::shed_fields(&mut program)?;
    Some(program.to_string())
}
