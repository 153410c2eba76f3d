//! A checkpoint's tensors as the weights that the model had before it was quantised.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Read},
    path::Path,
};

use super::{
    Tensors,
    cast::codes_and_scales,
    schemes::{Parts, reshaped_blocks},
};
use crate::{
    dtype::{DType, Scalar},
    error::{Error, ErrorKind, Result, bail, error, reserve},
    formats::{
        Value,
        quantisation::{Config, Family, MAX_CONFIG, Quantisation},
    },
    layout::Order,
    raw::{blocking, sys},
    view::{Array, Encoded, View},
};

/// The tensors that go with a weight `MODULE.weight`, by the ends of their names.
const COMPANIONS: [&str; 14] = [
    "weight_packed",
    "weight_scale",
    "weight_scale_inv",
    "weight_scale_2",
    "weight_global_scale",
    "weight_zero_point",
    "weight_shape",
    "weight_g_idx",
    "scale_weight",
    "scale",
    "qweight",
    "qzeros",
    "scales",
    "g_idx",
];

/// Those that bitsandbytes puts after a weight's own name.
const STATE: [&str; 6] = [
    "quant_state.bitsandbytes__nf4",
    "quant_state.bitsandbytes__fp4",
    "absmax",
    "quant_map",
    "nested_absmax",
    "nested_quant_map",
];

/// How the names of what is quantised at run time begin, and how those of its factors end.
const ACTIVATIONS: [&str; 8] = ["input", "output", "activation", "q", "k", "v", "kv", "prob"];
const FACTORS: [&str; 4] = ["_scale", "_global_scale", "_zero_point", "_scale_ub"];

const WEIGHTS_ONLY: [Family; 4] = [Family::Gptq, Family::GptqV2, Family::Awq, Family::Bitsandbytes];

fn read_config(path: &Path) -> Result<Config> {
    let mut text = Vec::new();
    match sys::open(path, false)
        .and_then(|file| file.take(MAX_CONFIG as u64 + 1).read_to_end(&mut text))
    {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Config::default()),
        Err(cause) => Err(Error::os("cannot read it", cause)),
        Ok(..=MAX_CONFIG) => Config::parse(&text),
        Ok(_) => bail!(Format, "it has over {MAX_CONFIG} bytes, which is the limit"),
    }
}

/// A quantised weight's tensors: each one's name, and its name as a part.
type Members<'a> = Vec<(&'a str, &'static str)>;

/// The weight that the tensor `name` has the codes of, if any, with all of its tensors.
fn weight_of<'a>(name: &'a str, all: &HashMap<&'a str, &View>) -> Option<(String, Members<'a>)> {
    let get = |name: String, part| all.get_key_value(&name[..]).map(|(&name, _)| (name, part));
    let (module, leaf) = name.split_at(name.rfind('.').map_or(0, |dot| dot + 1));
    let companions =
        || COMPANIONS.into_iter().filter_map(|part| get(format!("{module}{part}"), part));
    let with_codes = |others: Members<'a>| {
        (!others.is_empty()).then(|| (name.into(), [vec![(name, "weight")], others].concat()))
    };
    let dtype = all[name].dtype();
    if let Some(weight) = name.strip_suffix("_blocks").filter(|_| dtype.itemsize() == 1) {
        Some((weight.into(), vec![(name, "blocks"), get(format!("{weight}_scales"), "scales")?]))
    } else if matches!(leaf, "qweight" | "weight_packed") {
        Some((format!("{module}weight"), companions().collect()))
    } else if STATE[..2].iter().any(|part| get(format!("{name}.{part}"), part).is_some()) {
        with_codes(
            STATE.into_iter().filter_map(|part| get(format!("{name}.{part}"), part)).collect(),
        )
    } else if dtype.itemsize() > 1 || dtype.scalar() == Some(Scalar::Bool) {
        None
    } else if leaf == "weight" {
        with_codes(companions().collect())
    } else {
        // The experts of a mixture are parameters with names of their own.
        let own = |part: &'static str| {
            let end = part.strip_prefix("weight")?;
            get(format!("{name}{end}"), part).or_else(|| get(format!("{name}_{part}"), part))
        };
        with_codes(COMPANIONS.into_iter().filter_map(own).collect())
    }
}

/// Tries each scheme that the config has. They must not differ in what they make of it.
fn encode(members: &Members, all: &HashMap<&str, &View>, config: &Config) -> Result<Encoded> {
    let dtype = config.dtype.clone().unwrap_or(Scalar::Bf16.into());
    let parts = || Parts(members.iter().map(|&(name, part)| (part.into(), all[name])).collect());
    let Some(schemes) = &config.schemes else {
        let has = |wanted: &str| members.iter().any(|(_, part)| part.starts_with(wanted));
        let kind = [
            ("qweight", "GPTQ or AWQ"),
            ("blocks", "MXFP4"),
            ("quant_state", "bitsandbytes"),
            ("weight_packed", "compressed-tensors"),
        ];
        let kind = kind
            .into_iter()
            .find(|(part, _)| has(part))
            .map_or_else(|| all[members[0].0].dtype().to_string(), |it| it.1.into());
        return parts().encode(Quantisation::SINGLE_SCALE, dtype).map_err(|_| {
            let names = Vec::from_iter(members.iter().map(|it| it.0)).join("', '");
            error!(Format, "'{names}' are {kind} codes and their scales, but no config.json beside them has a quantization_config")
        });
    };
    let mut outcome = Err(error!(Format, "config.json has no scheme for weights"));
    for &scheme in schemes {
        match (&outcome, parts().encode(scheme, dtype.clone())) {
            (_, Err(why))
                if !matches!(
                    why.kind(),
                    ErrorKind::Format | ErrorKind::Layout | ErrorKind::NeedsCopy
                ) =>
            {
                return Err(why);
            }
            (Ok((first, _)), Ok(_)) if differ(*first, scheme, members, all) => {
                bail!(
                    Format,
                    "its shapes fit both {first} and {scheme}, which config.json gives to different modules"
                )
            }
            (Ok(_), _) => {}
            (Err(_), new) => {
                let why = |why| error!(Format, "config.json says that it is {scheme}, but {why}");
                outcome = new.map(|encoded| (scheme, encoded)).map_err(why);
            }
        }
    }
    outcome.map(|(_, encoded)| encoded)
}

/// Of two schemes that both fit, whether they give other values. With one scale, the groups make no difference.
fn differ(a: Quantisation, b: Quantisation, members: &Members, all: &HashMap<&str, &View>) -> bool {
    let is_single = members
        .iter()
        .any(|&(name, part)| part.contains("scale") && all[name].layout().size() == 1);
    (a.family, a.bits) != (b.family, b.bits) || !(is_single && a.family != Family::Nvfp4)
}

fn is_of_activations(name: &str) -> bool {
    let leaf = name.rsplit('.').next().unwrap_or(name);
    let owners = FACTORS.iter().filter_map(|end| leaf.strip_suffix(end));
    leaf == "scale_input"
        || owners.into_iter().any(|it| {
            ACTIVATIONS.contains(&it) || it.ends_with("_activation") || it.ends_with("_input")
        })
}

/// In some models AWQ scales a weight up, and divides the activation before it by as much.
fn check_changes_nothing(name: &str, scales: &View) -> Result<()> {
    let values = scales.copy_as(DType::of::<f32>(), Order::C)?.to_vec::<f32>()?;
    if values.iter().any(|&value| value != 1.0) {
        bail!(Format, "'{name}' scales an activation for AWQ, which a plain model would not do");
    }
    Ok(())
}

impl Tensors {
    /// What the model had before it was quantised, by its names and in its shapes.
    ///
    /// A quantised weight and its companions are one [`Encoded`], whose scheme is in the `config.json` beside
    /// the checkpoint. Its values are computed in `f32` and rounded once, by default to the config's type.
    /// The scales of activations are left out, and every other tensor is the same view.
    ///
    /// ```
    /// use strideview::{Array, DType, Order, Tensors, View};
    ///
    /// let codes = View::from_vec(vec![0x38_u8, 0xc0], &[1, 2])?.reinterpret("float8_e4m3fn".parse()?)?;
    /// let scale = View::from_vec(vec![3.0_f32], &[])?;
    /// let mut model = Tensors::default();
    /// model.views = vec![("up.weight".into(), codes), ("up.weight_scale".into(), scale)];
    /// let [(_, Array::Encoded(weight))] = &model.weights()?[..] else { unreachable!() };
    /// assert_eq!(weight.copy_as(DType::of::<f32>(), Order::C)?.to_vec::<f32>()?, [3.0, -6.0]);
    /// # Ok::<(), strideview::Error>(())
    /// ```
    pub fn weights(&self) -> Result<Vec<(String, Array)>> {
        let path = self.folder.as_ref().map(|folder| folder.join("config.json"));
        let read = |path: &Path| {
            read_config(path).map_err(|why| why.within(format_args!("'{}'", path.display())))
        };
        let config = path.as_deref().map_or_else(|| Ok(Config::default()), read)?;
        let all: HashMap<_, _> = self.views.iter().map(|(name, view)| (&name[..], view)).collect();
        let (mut quantised, mut taken) = (HashMap::new(), HashSet::new());
        for (name, _) in &self.views {
            let Some((weight, members)) = weight_of(name, &all) else { continue };
            blocking::poll()?;
            let encoded = encode(&members, &all, &config)
                .map_err(|why| why.within(format_args!("cannot decode '{weight}'")))?;
            if weight != *name && all.contains_key(&weight[..]) {
                bail!(
                    Format,
                    "it has both '{weight}' and '{name}', which is that weight quantised"
                );
            }
            taken.extend(members.iter().map(|&(name, _)| name));
            quantised.insert(&name[..], (weight, encoded));
        }

        let families = Vec::from_iter(config.schemes.iter().flatten().map(|it| it.family));
        if families.contains(&Family::Awq) {
            for (name, view) in &self.views {
                if name.ends_with(".scales") && taken.insert(name) {
                    check_changes_nothing(name, view)?;
                }
            }
        }
        // In a model that quantises only its weights, such a name is a parameter like any other.
        let drops = !quantised.is_empty() && !families.iter().any(|it| WEIGHTS_ONLY.contains(it));
        let is_plain = |name: &str| !(taken.contains(name) || drops && is_of_activations(name));
        let plain = Vec::from_iter(
            self.views.iter().map(|(name, view)| (&name[..], view)).filter(|it| is_plain(it.0)),
        );
        if let Some([(name, codes), (scale, _)]) = codes_and_scales(&plain).first() {
            bail!(
                Format,
                "'{name}' is {} codes, and '{scale}' is their scale, in a scheme that is not known",
                codes.dtype()
            );
        }
        let is_bare = |(name, view): &&(&str, &View)| {
            (name.ends_with("weight") || view.shape().len() > 1)
                && view.dtype().scalar().is_some_and(Scalar::is_float8)
        };
        if let Some((name, _)) = plain.iter().find(is_bare).filter(|_| config.schemes.is_some()) {
            bail!(
                Format,
                "config.json says that the model is quantised, but '{name}' has no scale"
            );
        }
        let shapes: HashMap<_, _> = self
            .metadata
            .iter()
            .filter_map(|(key, shape)| Some((key.strip_prefix("comfy.gguf.orig_shape.")?, shape)))
            .collect();
        let mut weights = Vec::new();
        for (name, view) in &self.views {
            let weight = match (quantised.remove(&name[..]), shapes.get(&name[..])) {
                (Some((name, encoded)), _) => (name, Array::Encoded(encoded)),
                _ if !is_plain(name) => continue,
                (None, Some(shape)) => (
                    name.clone(),
                    reshaped(view, shape)
                        .map_err(|why| error!(Format, "tensor '{name}': {why}"))?,
                ),
                (None, None) => (name.clone(), Array::View(view.clone())),
            };
            reserve::push(&mut weights, weight)?;
        }
        Ok(weights)
    }
}

/// GGUF has at most four axes, and rows of whole blocks. So ComfyUI stores some tensors in another shape.
fn reshaped(view: &View, shape: &Value) -> Result<Array> {
    let len =
        |len: &Value| if let &Value::Int(len) = len { usize::try_from(len).ok() } else { None };
    let lens = if let Value::List(lens) = shape {
        lens.iter().map(len).collect::<Option<Vec<_>>>()
    } else {
        None
    };
    let shape =
        lens.ok_or_else(|| error!(Format, "its recorded shape is not a list of lengths"))?;
    match view.layout().try_reshaped(&shape) {
        Ok(layout) => view.within(layout).map(Array::View),
        Err(_) => reshaped_blocks(view, &shape, DType::from(Scalar::Bf16)).map(Array::Encoded),
    }
}
