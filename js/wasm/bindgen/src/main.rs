//! `bindgen MODULE DIRECTORY` writes the module there, with its JavaScript glue and types.

use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    let [module, directory] = &arguments[..] else {
        return Err("usage: bindgen MODULE DIRECTORY".into());
    };
    let mut bindgen = Bindgen::new();
    bindgen.input_path(module).out_name("core").web(true)?.typescript(true);
    bindgen.omit_default_module_path(true).remove_name_section(true).remove_producers_section(true);
    Ok(bindgen.generate(directory)?)
}
