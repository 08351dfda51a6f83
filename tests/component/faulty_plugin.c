/* A plug-in with the one fault that a FAULT_ macro names. Its first component is sound. */
#include <pinyard/unstable/plugin.h>

static void start(void (*lost)(const void*, size_t)) { (void)lost; }

static const pinyard_watcher_calls watcher = {start};
const pinyard_mechanism_calls no_calls = {0};

const pinyard_component faulty_components[] = {
    {.name = "sound", .version = "1", .watcher = &watcher},
#if defined(FAULT_incomplete)
    {.name = "half", .version = "1", .mechanism = &no_calls},
#elif defined(FAULT_taken_name)
    {.name = "userfaultfd", .version = "1", .watcher = &watcher},
#endif
};

#if defined(FAULT_newer)
const pinyard_plugin pinyard_plugin_entry = {999, 1, faulty_components};
#elif !defined(FAULT_no_entry)
PINYARD_PLUGIN(faulty_components);
#endif
