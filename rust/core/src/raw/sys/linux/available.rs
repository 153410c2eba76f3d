//! How much more memory this process can commit.

use std::{fs::read_to_string, path::Path};

/// The least that the machine and each enclosing cgroup have left, if the kernel says.
pub(crate) fn available_bytes() -> Option<u64> {
    under(Path::new("/"))
}

fn under(root: &Path) -> Option<u64> {
    let machine = field(&root.join("proc/meminfo"), "MemAvailable:").map(|kib| kib * 1024);
    let groups = read_to_string(root.join("proc/self/cgroup")).unwrap_or_default();
    let left = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, limit, used, prefix) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max", "memory.current", ""),
            "memory" => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
            }
            _ => return None,
        };
        let left = |group: &Path| {
            let folder = root.join(mount).join(group);
            let stat = |name| field(&folder.join("memory.stat"), &format!("{prefix}{name}"));
            // The page cache counts as used, but gives way.
            let cache = stat("active_file").unwrap_or(0) + stat("inactive_file").unwrap_or(0);
            let number = |name| read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
            Some(number(limit)?.saturating_sub(number(used)?.saturating_sub(cache)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(left).min()
    });
    left.chain(machine).min()
}

/// The number after `name` in a file of such pairs.
fn field(path: &Path, name: &str) -> Option<u64> {
    read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next() == Some(name)).then(|| words.next()?.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    fn available(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in
            [("proc/meminfo", "MemFree: 1 kB\nMemAvailable: 9 kB")].iter().chain(files)
        {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        super::under(root.path())
    }

    #[test]
    fn the_tightest_enclosing_limit_wins_and_the_page_cache_gives_way() {
        assert_eq!(available(&[]), Some(9216));
        let version_2 = [
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/job/memory.max", "max\n"),
            ("sys/fs/cgroup/pod/job/memory.current", "10\n"),
            ("sys/fs/cgroup/pod/memory.max", "5000\n"),
            ("sys/fs/cgroup/pod/memory.current", "4000\n"),
            ("sys/fs/cgroup/pod/memory.stat", "inactive_file 200\nactive_file 30\n"),
        ];
        assert_eq!(available(&version_2), Some(1230));
        let version_1 = [
            ("proc/self/cgroup", "5:cpu:/a\n4:memory:/outside/the/container\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "600\n"),
        ];
        assert_eq!(available(&version_1), Some(100));
    }
}
