/* The kernel maps a program 64 KiB at a time, so code that a node never runs takes memory if it lies
   beside code that it does run. This gathers each optional part of the agent in one place. */
SECTIONS {
  .text.optional : {
    *(.text.*rustls* .text.*webpki* .text._ZN4ring* .text.*ureq* .text.*announce*Channel$* .text.*webhook*)
    *libring-*(.text .text.*)
    *(.text.*cluster*kubernetes*)
    *(.text.*nodemedic_cluster3pbs* .text.*nodemedic_cluster..pbs*)
    *(.text.*nodemedic_catalog4scan* .text.*nodemedic_catalog..scan*)
    *(.text.*aho_corasick*)
    *(.text.*nvml_wrapper* .text.*libloading*)
    *(.text.*isolation6leases* .text.*isolation9allotment* .text.*serve11status_page*)
    /* Commands other than the service. */
    *(.text.*nodemedic3nhc* .text.*nodemedic..nhc* .text.*nodemedic6replay* .text.*nodemedic..replay*)
    *(.text.*nodemedic5setup* .text.*schedulers5slurm5trace* .text.*schedulers*hooks* .text.*nodemedic3cli6render* .text.*nodemedic3cli9isolation*)
    *(.text.*nodemedic8protocol3ask* .text.*slurm5sacct* .text.*slurm..sacct*)
    *(.text.*nodemedic_manual* .text.*clap_complete* .text.*clap_mangen* .text.*roff*)
    /* Only for a long list, or text that is not UTF-8. */
    *(.text.*slice4sort*quicksort* .text.*slice4sort*drift* .text.*slice4sort*heapsort* .text.*slice4sort*merge*)
    *(.text.*slice4sort*pivot* .text.*slice4sort*ipnsort* .text.*smallsort*sort?_stable* .text.*smallsort*small_sort*)
    *(.text._ZN11encoding_rs*)
    /* Much code, of which any one node runs little. */
    *(.text.*DeserializeSeed$GT$11deserialize* .text.*serde_json..de..Deserializer*deserialize_[sm][ea][qp]*)
    *(.text._ZN10serde_json5value2de* .text._ZN5serde7private* .text.*serde..private..de*)
    *(.text.*Deserialize$u20$for$u20$core..option..Option* .text.*OptionVisitor*)
    *(.text._ZN9nodemedic6config*Serialize$u20$for*)
    *(.text.*btree6remove* .text.*btree4node*BalancingContext*)
    *(.text._ZN4jiff3fmt* .text.*jiff..error* .text._ZN4jiff2tz* .text._ZN9jiff_core*)
    *(.text.*isolation5sweep* .text.*isolation4vram* .text.*world6access*)
    *(.text.json* .text.rename* .text.window*)
    /* Only for a panic or an error. */
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide* .text.*libunwind*)
    *(.text.*core..fmt..Debug* .text.*core..error..Error* .text.*serde_core2de5Error*)
    /* For a pattern in the configuration. */
    *(.text.*regex_automata* .text.*regex_syntax*)
  }
} INSERT AFTER .text;
